/* Animates the scene with Vulkan in an X11 window of 500x400 at 130,70, forever.
 * The boxes go out, and the pixels come back, through memory that the host has mapped for us.
 * There is no swapchain, since Venus has none on lavapipe before Mesa 26.2. */
#include <X11/Xlib.h>
#include <stddef.h>
#include <vulkan/vulkan.h>

#include "boxes.h"
#include "common.h"

#define VK(call) require((call) >= VK_SUCCESS, #call)
/* The address of a Vulkan structure, with its type filled in. */
#define INFO(type, tag, ...) &(Vk##type){.sType = VK_STRUCTURE_TYPE_##tag, __VA_ARGS__}

static const VkRect2D AREA = {{0, 0}, {500, 400}};
static const VkFormat FORMAT = VK_FORMAT_B8G8R8A8_UNORM;
static VkPhysicalDevice gpu;
static VkDevice device;

static void open_device(void)
{
    VkInstance instance;
    VK(vkCreateInstance(INFO(InstanceCreateInfo, INSTANCE_CREATE_INFO), NULL, &instance));
    VK(vkEnumeratePhysicalDevices(instance, &(uint32_t){1}, &gpu));
    REQUIRE(gpu);
    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(gpu, &properties);
    printf("device: %s\n", properties.deviceName);
    fflush(stdout);
    VK(vkCreateDevice(gpu, INFO(DeviceCreateInfo, DEVICE_CREATE_INFO, .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = INFO(DeviceQueueCreateInfo, DEVICE_QUEUE_CREATE_INFO,
                                                          .queueCount = 1, .pQueuePriorities = &(float){1})),
                      NULL, &device));
}

static VkRenderPass make_pass(void)
{
    VkAttachmentDescription target = {.format = FORMAT, .samples = 1, .loadOp = VK_ATTACHMENT_LOAD_OP_CLEAR,
                                      .finalLayout = VK_IMAGE_LAYOUT_GENERAL};
    VkAttachmentReference reference = {0, VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL};
    VkSubpassDescription subpass = {.colorAttachmentCount = 1, .pColorAttachments = &reference};
    VkRenderPass pass = VK_NULL_HANDLE;
    VK(vkCreateRenderPass(device, INFO(RenderPassCreateInfo, RENDER_PASS_CREATE_INFO, .attachmentCount = 1,
                                       .pAttachments = &target, .subpassCount = 1, .pSubpasses = &subpass),
                          NULL, &pass));
    return pass;
}

static VkPipelineShaderStageCreateInfo load_shader(const char *path, VkShaderStageFlagBits stage)
{
    static uint32_t code[16384];
    FILE *file = fopen(path, "rb");
    REQUIRE(file);
    size_t size = fread(code, 1, sizeof code, file);
    fclose(file);
    VkShaderModule module = VK_NULL_HANDLE;
    /* Venus sends a call of over 8 KiB another way, and real shaders are that large. This module goes unused. */
    VK(vkCreateShaderModule(device, INFO(ShaderModuleCreateInfo, SHADER_MODULE_CREATE_INFO, .codeSize = sizeof code,
                                         .pCode = code), NULL, &module));
    VK(vkCreateShaderModule(device, INFO(ShaderModuleCreateInfo, SHADER_MODULE_CREATE_INFO, .codeSize = size,
                                         .pCode = code), NULL, &module));
    return *INFO(PipelineShaderStageCreateInfo, PIPELINE_SHADER_STAGE_CREATE_INFO, .stage = stage, .module = module,
                 .pName = "main");
}

static VkPipeline make_pipeline(VkRenderPass pass)
{
    VkPipelineLayout layout = VK_NULL_HANDLE;
    VK(vkCreatePipelineLayout(device, INFO(PipelineLayoutCreateInfo, PIPELINE_LAYOUT_CREATE_INFO), NULL, &layout));
    VkPipelineShaderStageCreateInfo stages[] = {
        load_shader("/run/virtgpud/scene.vert.spv", VK_SHADER_STAGE_VERTEX_BIT),
        load_shader("/run/virtgpud/scene.frag.spv", VK_SHADER_STAGE_FRAGMENT_BIT),
    };
    VkVertexInputBindingDescription binding = {0, sizeof(struct box), VK_VERTEX_INPUT_RATE_INSTANCE};
    VkVertexInputAttributeDescription attributes[] = {
        {0, 0, VK_FORMAT_R32G32B32A32_SINT, 0},
        {1, 0, VK_FORMAT_R8G8B8A8_UNORM, offsetof(struct box, colour)},
    };
    VkPipeline pipeline;
    VK(vkCreateGraphicsPipelines(device, NULL, 1, INFO(
        GraphicsPipelineCreateInfo, GRAPHICS_PIPELINE_CREATE_INFO, .stageCount = 2, .pStages = stages,
        .pVertexInputState = INFO(PipelineVertexInputStateCreateInfo, PIPELINE_VERTEX_INPUT_STATE_CREATE_INFO,
                                  .vertexBindingDescriptionCount = 1, .pVertexBindingDescriptions = &binding,
                                  .vertexAttributeDescriptionCount = 2, .pVertexAttributeDescriptions = attributes),
        .pInputAssemblyState = INFO(PipelineInputAssemblyStateCreateInfo, PIPELINE_INPUT_ASSEMBLY_STATE_CREATE_INFO,
                                    .topology = VK_PRIMITIVE_TOPOLOGY_TRIANGLE_STRIP),
        .pViewportState = INFO(PipelineViewportStateCreateInfo, PIPELINE_VIEWPORT_STATE_CREATE_INFO,
                               .viewportCount = 1, .pViewports = &(VkViewport){0, 0, 500, 400, 0, 1},
                               .scissorCount = 1, .pScissors = &AREA),
        .pRasterizationState = INFO(PipelineRasterizationStateCreateInfo, PIPELINE_RASTERIZATION_STATE_CREATE_INFO,
                                    .lineWidth = 1),
        .pMultisampleState = INFO(PipelineMultisampleStateCreateInfo, PIPELINE_MULTISAMPLE_STATE_CREATE_INFO,
                                  .rasterizationSamples = 1),
        .pColorBlendState = INFO(PipelineColorBlendStateCreateInfo, PIPELINE_COLOR_BLEND_STATE_CREATE_INFO,
                                 .attachmentCount = 1,
                                 .pAttachments = &(VkPipelineColorBlendAttachmentState){.colorWriteMask = 15}),
        .layout = layout, .renderPass = pass), NULL, &pipeline));
    return pipeline;
}

static VkDeviceMemory allocate(VkDeviceSize size, void **mapped)
{
    VkPhysicalDeviceMemoryProperties kinds;
    vkGetPhysicalDeviceMemoryProperties(gpu, &kinds);
    uint32_t kind = 0;
    while (!(kinds.memoryTypes[kind].propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT))
        kind++;
    VkDeviceMemory memory = VK_NULL_HANDLE;
    VK(vkAllocateMemory(device, INFO(MemoryAllocateInfo, MEMORY_ALLOCATE_INFO, .allocationSize = size,
                                     .memoryTypeIndex = kind), NULL, &memory));
    VK(vkMapMemory(device, memory, 0, VK_WHOLE_SIZE, 0, mapped));
    return memory;
}

static VkBuffer make_buffer(void **boxes)
{
    VkBuffer buffer = VK_NULL_HANDLE;
    VK(vkCreateBuffer(device, INFO(BufferCreateInfo, BUFFER_CREATE_INFO, .size = BOXES * sizeof(struct box),
                                   .usage = VK_BUFFER_USAGE_VERTEX_BUFFER_BIT), NULL, &buffer));
    VK(vkBindBufferMemory(device, buffer, allocate(1024, boxes), 0));
    return buffer;
}

static VkImage make_image(void **pixels, VkSubresourceLayout *layout)
{
    VkImage image = VK_NULL_HANDLE;
    VkMemoryRequirements needs;
    VK(vkCreateImage(device, INFO(ImageCreateInfo, IMAGE_CREATE_INFO, .imageType = VK_IMAGE_TYPE_2D, .format = FORMAT,
                                  .extent = {500, 400, 1}, .mipLevels = 1, .arrayLayers = 1, .samples = 1,
                                  .tiling = VK_IMAGE_TILING_LINEAR, .usage = VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT),
                     NULL, &image));
    vkGetImageMemoryRequirements(device, image, &needs);
    VK(vkBindImageMemory(device, image, allocate(needs.size, pixels), 0));
    vkGetImageSubresourceLayout(device, image, &(VkImageSubresource){VK_IMAGE_ASPECT_COLOR_BIT, 0, 0}, layout);
    return image;
}

/* Commands that draw the boxes into the image. */
static VkCommandBuffer record(VkImage image, VkRenderPass pass, VkPipeline pipeline, VkBuffer boxes)
{
    VkImageView view = VK_NULL_HANDLE;
    VkFramebuffer framebuffer = VK_NULL_HANDLE;
    VkCommandPool pool = VK_NULL_HANDLE;
    VkCommandBuffer commands = VK_NULL_HANDLE;
    VK(vkCreateImageView(device, INFO(ImageViewCreateInfo, IMAGE_VIEW_CREATE_INFO, .image = image,
                                      .viewType = VK_IMAGE_VIEW_TYPE_2D, .format = FORMAT,
                                      .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}), NULL, &view));
    VK(vkCreateFramebuffer(device, INFO(FramebufferCreateInfo, FRAMEBUFFER_CREATE_INFO, .renderPass = pass,
                                        .attachmentCount = 1, .pAttachments = &view, .width = 500, .height = 400,
                                        .layers = 1), NULL, &framebuffer));
    VK(vkCreateCommandPool(device, INFO(CommandPoolCreateInfo, COMMAND_POOL_CREATE_INFO), NULL, &pool));
    VK(vkAllocateCommandBuffers(device, INFO(CommandBufferAllocateInfo, COMMAND_BUFFER_ALLOCATE_INFO,
                                             .commandPool = pool, .commandBufferCount = 1), &commands));
    VK(vkBeginCommandBuffer(commands, INFO(CommandBufferBeginInfo, COMMAND_BUFFER_BEGIN_INFO)));
    vkCmdBeginRenderPass(commands, INFO(RenderPassBeginInfo, RENDER_PASS_BEGIN_INFO, .renderPass = pass,
                                        .framebuffer = framebuffer, .renderArea = AREA, .clearValueCount = 1,
                                        .pClearValues = &(VkClearValue){.color.float32 = {BACKGROUND}}),
                         VK_SUBPASS_CONTENTS_INLINE);
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_GRAPHICS, pipeline);
    vkCmdBindVertexBuffers(commands, 0, 1, &boxes, &(VkDeviceSize){0});
    for (unsigned index = BOXES; index-- > 0;)
        vkCmdDraw(commands, 4, 1, 0, index);
    vkCmdEndRenderPass(commands);
    VK(vkEndCommandBuffer(commands));
    return commands;
}

int main(void)
{
    open_device();
    void *boxes, *pixels;
    VkSubresourceLayout layout;
    VkRenderPass pass = make_pass();
    VkCommandBuffer commands = record(make_image(&pixels, &layout), pass, make_pipeline(pass), make_buffer(&boxes));
    VkQueue queue;
    vkGetDeviceQueue(device, 0, 0, &queue);

    Display *display = XOpenDisplay(NULL);
    REQUIRE(display);
    Window window = XCreateSimpleWindow(display, DefaultRootWindow(display), 130, 70, 500, 400, 0, 0, 0);
    XMapWindow(display, window);
    XImage *picture = XCreateImage(display, DefaultVisual(display, 0), 24, ZPixmap, 0, (char *)pixels + layout.offset,
                                   500, 400, 32, layout.rowPitch);
    Pixmap whole = XCreatePixmap(display, window, 500, 400, 24);

    for (unsigned frame = 0;; frame++) {
        for (unsigned index = 0; index < BOXES; index++)
            ((struct box *)boxes)[index] = scene_box(index, frame);
        VK(vkQueueSubmit(queue, 1, INFO(SubmitInfo, SUBMIT_INFO, .commandBufferCount = 1,
                                        .pCommandBuffers = &commands), NULL));
        VK(vkQueueWaitIdle(queue));
        /* Xlib sends a large image in strips, which must not be seen one by one. */
        XPutImage(display, whole, DefaultGC(display, 0), picture, 0, 0, 0, 0, 500, 400);
        XCopyArea(display, whole, window, DefaultGC(display, 0), 0, 0, 500, 400, 0, 0);
        XSync(display, False);
    }
}
